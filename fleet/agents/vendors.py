"""The model providers that pi and opencode know by themselves, under pi's names. Any other needs its URL given."""

from typing import NamedTuple

NEVER = 4e12  # as an expiry, in milliseconds: a CLI then uses a token for as long as it works, and never renews it


class BuiltIn(NamedTuple):
    hosts: tuple[str, ...]
    keys: tuple[str, ...] = ()  # the variables that can hold its key
    settings: tuple[str, ...] = ()  # its other variables


_COPILOT = tuple(f"api.{plan}.githubcopilot.com" for plan in ("individual", "business", "enterprise"))
_AZURE = tuple(f"AZURE_OPENAI_{name}" for name in ("BASE_URL", "RESOURCE_NAME", "API_VERSION", "DEPLOYMENT_NAME_MAP"))

BUILT_IN = {
    "anthropic": BuiltIn(
        ("api.anthropic.com",), ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY")
    ),
    "openai": BuiltIn(("api.openai.com",), ("OPENAI_API_KEY",)),
    "openai-codex": BuiltIn(("chatgpt.com",)),
    "google": BuiltIn(("generativelanguage.googleapis.com",), ("GEMINI_API_KEY",)),
    "openrouter": BuiltIn(("openrouter.ai",), ("OPENROUTER_API_KEY",)),
    "github-copilot": BuiltIn(_COPILOT, ("COPILOT_GITHUB_TOKEN",)),
    "amazon-bedrock": BuiltIn(()),
    "azure": BuiltIn((), ("AZURE_OPENAI_API_KEY",), _AZURE),
    "google-vertex": BuiltIn((), ("GOOGLE_CLOUD_API_KEY",), ("GOOGLE_CLOUD_LOCATION",)),
    "baseten": BuiltIn(("inference.baseten.co",), ("BASETEN_API_KEY",)),
    "cerebras": BuiltIn(("api.cerebras.ai",), ("CEREBRAS_API_KEY",)),
    "deepseek": BuiltIn(("api.deepseek.com",), ("DEEPSEEK_API_KEY",)),
    "fireworks": BuiltIn(("api.fireworks.ai",), ("FIREWORKS_API_KEY",)),
    "groq": BuiltIn(("api.groq.com",), ("GROQ_API_KEY",)),
    "kimi-coding": BuiltIn(("api.kimi.com",), ("KIMI_API_KEY",)),
    "meta": BuiltIn(("api.meta.ai",), ("META_API_KEY",)),
    "minimax": BuiltIn(("api.minimax.io",), ("MINIMAX_API_KEY",)),
    "mistral": BuiltIn(("api.mistral.ai",), ("MISTRAL_API_KEY",)),
    "moonshotai": BuiltIn(("api.moonshot.ai",), ("MOONSHOT_API_KEY",)),
    "nvidia": BuiltIn(("integrate.api.nvidia.com",), ("NVIDIA_API_KEY",)),
    "opencode": BuiltIn(("opencode.ai",), ("OPENCODE_API_KEY",)),
    "opencode-go": BuiltIn(("opencode.ai",), ("OPENCODE_API_KEY",)),
    "together": BuiltIn(("api.together.ai",), ("TOGETHER_API_KEY",)),
    "vercel-ai-gateway": BuiltIn(("ai-gateway.vercel.sh",), ("AI_GATEWAY_API_KEY",)),
    "xai": BuiltIn(("api.x.ai",), ("XAI_API_KEY",)),
    "zai": BuiltIn(("api.z.ai",), ("ZAI_API_KEY",)),
    "huggingface": BuiltIn(("router.huggingface.co",), ("HF_TOKEN",)),
}

# For a model that is named without its provider: how its name starts, and who makes it.
FAMILIES = {
    "claude|sonnet|opus|haiku": ("anthropic",),
    r"gpt-\d|o\d": ("openai-codex", "openai"),
    "gemini": ("google",),
}
