"""The files whose text fleet puts into prompts. It reads them as the user, outside the sandbox."""

import os
from pathlib import Path

from fleet.base.layout import Layout
from fleet.spec.paths import resolve
from fleet.spec.sections import Sections


def prompt_files(file: Sections, root: Path, workdir: Path) -> tuple[Path, ...]:
    """With their links resolved. Those under workers/ are left out: they are fleet's own."""
    layout, workers = Layout(root), file.workers.values()
    paths = [resolve(str(layout.prompt(keys.id)), root) for keys in workers]
    paths += [resolve(keys.output_schema.strip(), root) for keys in workers if isinstance(keys.output_schema, str)]
    if file.problem:
        candidates = [resolve(file.problem.program_md, folder) for folder in (workdir, root)]
        paths += [path for path in candidates if os.path.exists(path)][:1]
    return tuple(sorted({path for path in paths if os.path.exists(path) and not path.is_relative_to(layout.workers)}))
