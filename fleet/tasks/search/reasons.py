"""Wording the reason why a candidate was kept or discarded."""

import math
from collections.abc import Callable

from fleet.tasks.search.noise import Judgement
from fleet.tasks.search.score import exceeds

_BEYOND_NOISE = 3  # standard errors


def explain(judged: Judgement, best: float, min_gain: float, metric: Callable[[float], float]) -> str:
    """Return the reason for a judgement, in words that agree with the numbers beside them.

    `best` is the incumbent's reported score, and `metric` turns a score into the number that the eval prints.
    """
    candidate = judged.metric if judged.paired is None else judged.paired
    gain = candidate - judged.against
    if not judged.error:
        return _explain_without_noise(gain, judged.keep, min_gain)
    decimals = 2 - int(math.frexp(judged.error)[1] * math.log10(2))  # further decimals are noise
    ours, theirs, score = (round(metric(each), decimals) for each in (candidate, judged.against, best))
    figures = f"{ours:.15g} against {theirs:.15g} for the best"
    if theirs != score:
        figures += f" in its latest runs (its score is {score:.15g})"
    if judged.keep:
        verdict = f"better by {gain:.4g} ± {judged.error:.2g}" + ("" if judged.paired is None else " side by side")
    elif abs(gain) <= _BEYOND_NOISE * judged.error:
        verdict = "within the noise"
    elif gain < 0:
        verdict = f"worse by {-gain:.4g}" if judged.metric < best else "no gain, as the eval has drifted"
    elif min_gain and not exceeds(gain - _BEYOND_NOISE * judged.error, min_gain):
        verdict = f"no clear gain above min_gain ({min_gain:g})"
    else:
        verdict = "not confirmed, so it may be noise"
    return f"{verdict}: {figures}"


def _explain_without_noise(gain: float, keep: bool, min_gain: float) -> str:
    if gain <= 0:
        return f"worse by {-gain:.4g}" if gain else "no better"
    return f"better by {gain:.4g}" + ("" if keep else f", which does not exceed min_gain ({min_gain:g})")
