import pytest

from bailiff.kube.kubeconfig import proxy_for


@pytest.mark.parametrize(
    ("host", "covering", "other"),
    [
        (
            "api.lab.example:6443",
            ["*", "lab.example", ".lab.example", "*.LAB.example", "a, api.lab.example", "lab.example:6443"],
            ["", "ab.example", ".api.lab.example", "lab.example:443", "10.0.0.0/8"],
        ),
        ("10.1.2.3", ["10.0.0.0/8", "10.1.2.3", "10.1.2.3:443"], ["10.2.0.0/16", "2.3", "10.1.2.3:80", "fd00::/8"]),
        ("[fd00::1]:6443", ["fd00::/8", "fd00::1", "[fd00::1]:6443"], ["fd00::2", "10.0.0.0/8"]),
        ("localhost:6443", [""], []),
        ("127.9.9.9", [""], []),
    ],
)
def test_no_proxy_takes_domains_ports_and_ranges(host, covering, other):
    found = {no: proxy_for(f"https://{host}", {"HTTPS_PROXY": "proxy:3128", "no_proxy": no}) for no in covering + other}
    assert found == dict.fromkeys(covering) | dict.fromkeys(other, "http://proxy:3128")


def test_the_variable_goes_by_the_scheme():
    assert proxy_for("https://api.example", {"HTTP_PROXY": "proxy"}) is None
    assert proxy_for("http://api.example", {"HTTP_PROXY": "https://proxy"}) == "https://proxy"
