from hypothesis import strategies as st

from bailiffctl.sandbox.manifests import pod

SHARING = st.sampled_from(
    ["time-slicing", "mps", "vcuda", "volcano-share", "volcano-number", "volcano-vgpu", "hami", "kai"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@st.composite
def portable_pods(draw):
    """One container asks for a share, among others that ask for no GPU, with fields that we know nothing of."""
    notes = draw(st.dictionaries(st.sampled_from(["user/a", "user.io/b-c"]), st.text('ab~/"', max_size=4)))
    size = draw(st.none() | st.integers(64, 80_000))
    notes |= {"gpu-bailiff/gpu-memory": f"{size}Mi"} if size else {}
    manifest = pod("default", "case", {"cpu": "1"}, annotations=notes, futureField={"x": [1]})
    resources = manifest["spec"]["containers"][0]["resources"]
    if not size or draw(st.booleans()):
        share = draw(st.integers(1, 999))
        resources["limits"]["nvidia.com/gpu"] = f"{share * draw(st.sampled_from([1, 1, 2, 3]))}m"
        if resources["limits"]["nvidia.com/gpu"] != f"{share}m" or draw(st.booleans()):
            resources["requests"] = {"nvidia.com/gpu": f"{share}m"}
    if draw(st.booleans()):
        manifest["spec"]["containers"].insert(draw(st.integers(0, 1)), {"name": "side", "image": "simulated"})
    return manifest
