import json

from fleet.views.status import status_schema
from tests.support.fleets import TOP


def test_the_committed_status_schema_is_current():
    """The end-to-end tests check every real status against that file. `scripts/generate` rewrites it."""
    assert json.loads((TOP / "schemas/status.schema.json").read_text()) == status_schema()
