import pytest

from bailiffctl.status.caller import same_person


@pytest.mark.parametrize(
    ("owner", "user", "same"),
    [
        ("oidc:dana@example.com", "oidc:dana@example.com", True),
        ("dana@example.com", "oidc:Dana@example.com", True),
        ("dana", "oidc:dana@example.com", True),
        ("dana", "https://login.example.com:8443/realm#dana", True),
        ("dana@example.org", "dana@example.com", False),
        ("other:dana", "oidc:dana", False),
        ("dan", "dana", False),
        ("dana", "system:serviceaccount:ml:dana", False),
    ],
)
def test_a_caller_is_recognised_with_or_without_an_oidc_prefix(owner, user, same):
    assert same_person(owner, user) is same
