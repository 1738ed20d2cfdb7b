from hypothesis import given
from hypothesis import strategies as st

from fleet.base.digest import digest, digest_pair


@given(st.text(), st.none() | st.text())
def test_the_quick_digest_of_a_pair_is_the_one_that_fingerprints_have_stored(text, value):
    assert digest_pair(text, value) == digest(text, value)
