import pytest

from bailiff.kube.objects import Meta, Object, Unstructured
from bailiff.policy.model import Contacts
from bailiff.policy.parse import parse_policy
from bailiff.yamlfile import FileError
from reaper.model.chains import Link, pod_link
from reaper.model.kinds import known_kinds
from reaper.model.servers import USER as HUB_USER
from reaper.observe.owners import slim_owner
from reaper.tell.contacts import in_words, who_is_told, who_is_told_of_all

NOTIFY, OWNER = "gpu-bailiff/notify", "gpu-bailiff/owner"
CONTACTS = Contacts(("example.com", "Lab.example.org"), ("admin@example.com",))
OPERATOR = {OWNER: "system:serviceaccount:kubeflow:operator"}
MAIL = "{format: email, urlKey: smtp, from: gpus@example.com}"


def chain(pod=None, job=None, cron=None):
    def owner(kind, annotations):
        return Link(
            known_kinds()["batch", kind], Unstructured(Meta("x", annotations=annotations or {}), "batch/v1", kind)
        )

    return pod_link(Meta("p", annotations=pod or {})), owner("Job", job), owner("CronJob", cron)


@pytest.mark.parametrize(
    ("links", "namespace", "expected"),
    [
        (
            chain({NOTIFY: "pod"}, {NOTIFY: "a, B@lab.example.org,A"}, {OWNER: "o"}),
            {},
            "A@example.com B@lab.example.org",
        ),
        (chain({NOTIFY: "pod"}, cron={OWNER: "o"}), {NOTIFY: "team"}, "pod@example.com"),
        (chain(OPERATOR, OPERATOR, {OWNER: "oidc:ann@example.com"}), {NOTIFY: "team"}, "ann@example.com"),
        (chain(cron={OWNER: "https://issuer.example.net/realm#ann"}), {}, "ann@example.com"),
        (chain(OPERATOR | {HUB_USER: "o'neil"}), {}, "o'neil@example.com"),
        (chain(OPERATOR), {NOTIFY: "team", "owner": "k@example.com"}, "team@example.com"),
        (chain({OWNER: "kubernetes-admin"}), {"owner": "k@example.com"}, "k@example.com"),
        (chain({NOTIFY: "x@elsewhere.example", OWNER: "ann"}), {}, "ann@example.com"),
        (chain({HUB_USER: "ann,bob"}), {}, "admin@example.com"),
        (chain({OWNER: "arn:aws:iam::1:role/ci"}), {}, "admin@example.com"),
        ((), {NOTIFY: "team"}, "team@example.com"),
    ],
)
def test_the_first_source_with_an_allowed_address_counts(links, namespace, expected):
    assert " ".join(who_is_told(links, Object(Meta(annotations=namespace)), CONTACTS).addresses) == expected


@pytest.mark.parametrize(
    "written",
    [
        "a@example.com.elsewhere.example",
        "a@sub.example.com",
        "a@example.com\r\nBcc: b@example.com",
        "Ann <a@example.com>",
        "a%elsewhere.example@example.com",
        "a@elsewhere.example@example.com",
        "=?utf-8?q?a?=@example.com",
        "a" * 65,
        "ann\u00e9",
    ],
)
def test_what_is_no_plain_address_in_the_domains_is_dropped(written):
    told = who_is_told(chain({NOTIFY: written}), None, CONTACTS)
    assert (told.addresses, told.dropped) == (CONTACTS.fallback, (written,))


@pytest.mark.parametrize(
    ("submitter", "guess"), [("dev:ann-example.com", "ann-example.com"), ("botocore-session-1", "botocore-session-1")]
)
@pytest.mark.parametrize("key", [NOTIFY, "owner"])
def test_a_guessed_address_never_displaces_a_named_one(submitter, guess, key):
    told = who_is_told(chain({OWNER: submitter}), Object(Meta(annotations={key: "team"})), CONTACTS)
    assert (told.addresses, told.guessed) == (("team@example.com", f"{guess}@example.com"), (f"{guess}@example.com",))


def test_nor_do_the_guesses_of_a_whole_group():
    told = who_is_told_of_all([*(chain({OWNER: f"u{n}"}) for n in range(20)), chain({NOTIFY: "U1,x"})], None, CONTACTS)
    assert (told.addresses[:3], len(told.guessed)) == (("U1@example.com", "x@example.com", "u0@example.com"), 8)


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({OWNER: "dev:ann-example.com"}, "ann"),
        ({OWNER: "dev:jd-example.com"}, "jane.doe"),
        ({OWNER: "oidc:u17"}, "bob"),
        ({NOTIFY: "u17, u17@example.com"}, "bob u17"),
        ({OWNER: "oidc:cy@corp.example"}, "cy"),
        ({OWNER: "oidc:dee"}, "dee"),
        ({OWNER: "eve@example.com"}, "eve"),
        ({OWNER: "botocore-session-1"}, "team"),
        ({OWNER: "dev:a@elsewhere.example,b-example.com"}, "team"),
    ],
)
def test_admins_can_map_names(annotations, expected):
    contacts = parse_policy("""
        contacts:
          domains: [example.com]
          users: {"dev:*-example.com": "*@example.com", "dev:jd-example.com": jane.doe@example.com, "botocore-*": "",
                  u17: bob@example.com, "*@corp.example": "*@example.com", "*": "*@example.com"}
    """).contacts
    told = who_is_told(chain(annotations), Object(Meta(annotations={NOTIFY: "team"})), contacts)
    assert (told.addresses, told.guessed) == (tuple(f"{name}@example.com" for name in expected.split()), ())


@pytest.mark.parametrize(("kind", "key"), [("Notebook", "creator"), ("Workspace", "created-by")])
@pytest.mark.parametrize(("creator", "expected"), [("ann@example.com", "ann"), ("anonymous@kubeflow.org", "lead")])
def test_kubeflows_creator_is_told_unless_anonymous(kind, key, creator, expected):
    meta = Meta("lab", annotations=OPERATOR | {f"notebooks.kubeflow.org/{key}": creator})
    top = Link(known_kinds()["kubeflow.org", kind], slim_owner(Unstructured(meta, "kubeflow.org/v1", kind)))
    told = who_is_told((chain(OPERATOR)[0], top), Object(Meta(annotations={"owner": "lead@example.com"})), CONTACTS)
    assert (told.addresses, told.dropped) == ((f"{expected}@example.com",), ())


def test_a_workload_tells_ten_people_at_most_and_the_fallback_only_for_want_of_any():
    many = chain({NOTIFY: ",".join(f"u{n}" for n in range(500))})
    told = who_is_told_of_all([chain(), many], None, CONTACTS)
    assert told.addresses == tuple(f"u{n}@example.com" for n in range(10))


def test_explain_says_who_is_told_and_who_is_not():
    policy = parse_policy(f"{{contacts: {{domains: [example.com]}}, notify: [{MAIL}]}}")
    told = who_is_told(chain({NOTIFY: "x@elsewhere.example", OWNER: "ann"}), None, policy.contacts)
    assert in_words(told, "ml", policy) == (
        "A warning goes to ann@example.com (its owner), by email. "
        'No notice goes to "x@elsewhere.example": only addresses at example.com are allowed.'
    )


@pytest.mark.parametrize(
    ("policy", "fault"),
    [
        ("notify: [{format: slack}]", r"notify\[0\].urlKey: it is missing"),
        ("notify: [{format: slack-dm}]", "needs tokenKey"),
        ("notify: [{format: email, urlKey: smtp}]", r"notify\[0\].from: it is missing"),
        ("notify: [{format: email, urlKey: smtp, from: gpus}]", "is not an address"),
        (f"notify: [{MAIL}]", "contacts.domains, which is empty"),
        ("contacts: {domains: ['*.example.com']}", "is not a domain"),
        ("contacts: {fallback: [admin]}", "contacts.fallback.*not an address"),
        ("contacts: {domains: [example.com], rehearsal: a@example.org}", "outside contacts.domains"),
        ("contacts: {users: {ann: bob}}", "contacts.users.*not an address"),
        ("contacts: {users: {ann: '*@example.com'}}", "contacts.users.*only if the name does"),
        ("contacts: {domains: [example.com], users: {'*': '*@example.org'}}", "outside contacts.domains"),
        ("idle: {restoreWhen: available}", "needs reclaimWhen: contended"),
        ("profiles: [{name: a, idle: {restoreWhen: available}}]", r"profiles\[0\].idle.restoreWhen"),
    ],
)
def test_a_policy_that_could_tell_nobody_is_refused(policy, fault):
    with pytest.raises(FileError, match=fault):
        parse_policy(policy)
