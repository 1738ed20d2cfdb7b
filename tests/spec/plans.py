"""Short ways to write a plan."""


def worker(id, **keys):
    return {"id": id, "task": f"Do {id}.", **keys}


def fleet(*workers, **top):
    return {"workers": list(workers), **top}


def research(problem=(), **top):
    return {"problem": {"eval_command": "python eval.py", **dict(problem)}, **top}
