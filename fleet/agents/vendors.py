"""The model providers that pi and opencode know by themselves, under pi's names. Any other needs its URL given."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fleet.agents.credentials import CLOUD, SUBSCRIPTION
from fleet.agents.data import Data
from fleet.agents.prices import Price

NEVER = 4e12  # as an expiry, in milliseconds: a CLI then uses a token for as long as it works, and never renews it


class Vendor(NamedTuple):
    """A company that serves models: its API's hosts, and the variables that configure it."""

    hosts: tuple[str, ...]
    keys: tuple[str, ...] = ()  # the variables that can hold its key
    settings: tuple[str, ...] = ()  # its other variables
    lent_because: str = ""  # why the gateway cannot add its login


_COPILOT = tuple(f"api.{plan}.githubcopilot.com" for plan in ("individual", "business", "enterprise"))
_AZURE = tuple(f"AZURE_OPENAI_{name}" for name in ("BASE_URL", "RESOURCE_NAME", "API_VERSION", "DEPLOYMENT_NAME_MAP"))

BUILT_IN = {
    "anthropic": Vendor(("api.anthropic.com",), ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY")),
    "openai": Vendor(("api.openai.com",), ("OPENAI_API_KEY",)),
    "openai-codex": Vendor(("chatgpt.com",), lent_because=SUBSCRIPTION),
    "google": Vendor(("generativelanguage.googleapis.com",), ("GEMINI_API_KEY",)),
    "openrouter": Vendor(("openrouter.ai",), ("OPENROUTER_API_KEY",)),
    "github-copilot": Vendor(_COPILOT, ("COPILOT_GITHUB_TOKEN",), lent_because=SUBSCRIPTION),
    "amazon-bedrock": Vendor(()),
    "azure": Vendor((), ("AZURE_OPENAI_API_KEY",), _AZURE, CLOUD),
    "google-vertex": Vendor((), ("GOOGLE_CLOUD_API_KEY",), ("GOOGLE_CLOUD_LOCATION",)),
    "baseten": Vendor(("inference.baseten.co",), ("BASETEN_API_KEY",)),
    "cerebras": Vendor(("api.cerebras.ai",), ("CEREBRAS_API_KEY",)),
    "deepseek": Vendor(("api.deepseek.com",), ("DEEPSEEK_API_KEY",)),
    "fireworks": Vendor(("api.fireworks.ai",), ("FIREWORKS_API_KEY",)),
    "groq": Vendor(("api.groq.com",), ("GROQ_API_KEY",)),
    "kimi-coding": Vendor(("api.kimi.com",), ("KIMI_API_KEY",)),
    "meta": Vendor(("api.meta.ai",), ("META_API_KEY",)),
    "minimax": Vendor(("api.minimax.io",), ("MINIMAX_API_KEY",)),
    "mistral": Vendor(("api.mistral.ai",), ("MISTRAL_API_KEY",)),
    "moonshotai": Vendor(("api.moonshot.ai",), ("MOONSHOT_API_KEY",)),
    "nvidia": Vendor(("integrate.api.nvidia.com",), ("NVIDIA_API_KEY",)),
    "opencode": Vendor(("opencode.ai",), ("OPENCODE_API_KEY",)),
    "opencode-go": Vendor(("opencode.ai",), ("OPENCODE_API_KEY",)),
    "together": Vendor(("api.together.ai",), ("TOGETHER_API_KEY",)),
    "vercel-ai-gateway": Vendor(("ai-gateway.vercel.sh",), ("AI_GATEWAY_API_KEY",)),
    "xai": Vendor(("api.x.ai",), ("XAI_API_KEY",)),
    "zai": Vendor(("api.z.ai",), ("ZAI_API_KEY",)),
    "huggingface": Vendor(("router.huggingface.co",), ("HF_TOKEN",)),
}

# How a model's name starts, and who makes it.
_FAMILIES = {
    "claude|sonnet|opus|haiku": ("anthropic",),
    r"gpt-\d|o\d": ("openai-codex", "openai"),
    "gemini": ("google",),
}


def price_in(cost: Data) -> Price:
    """Return the price in a model's `cost`, as pi or opencode spells it."""
    read, write = (cost[f"cache{kind}"].number or cost[f"cache_{kind.lower()}"].number for kind in ("Read", "Write"))
    return Price(cost["input"].number, cost["output"].number, read, write)


def makers_of(model: str) -> tuple[str, ...]:
    """Return the vendors that serve a model which is named without one."""
    return next((names for family, names in _FAMILIES.items() if re.match(family, model)), ())


def with_login(known: Mapping[str, Vendor], environ: Mapping[str, str], entries: Data, logins: Data) -> list[str]:
    """Return the vendors that have an entry or a login in a CLI's files, or a key in `environ`, in that order."""
    keyed = {name for name, vendor in known.items() if any(map(environ.get, vendor.keys))}
    return [name for name in (*entries.table, *logins.table, *known) if entries[name] or logins[name] or name in keyed]
