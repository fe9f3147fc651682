"""Where a credential's value comes from, and where it never goes. The API server's log is the evidence."""

import base64
import json
import os
import pty
import re
import sqlite3
import termios
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from harness import Authority, Process, reply, wait_until

pytestmark = [pytest.mark.sanitized, pytest.mark.parametrize("driver", ["container"])]

API = "api.example.org"
AUTH = "auth.example.org"
# For each line of stdin, a request with the variable that it names, and its status.
CLIENT = (
    "echo ready; while read name; do "
    f'curl -s -o /dev/null -w "%{{http_code}}\\n" -H "Authorization: Bearer ${{!name}}" https://{API}/; done'
)


def new_value(prefix=""):
    return prefix + os.urandom(20).hex()


def policy(cordon, *credentials, **sections):
    entries = [{"host": API, **entry} for entry in credentials]
    document = {"version": 1, "network": {"allow": [API]}, "credentials": entries, **sections}
    return ["--policy", cordon.new_file(json.dumps(document), ".json")]


def listed(cordon):
    return {secret["name"]: secret for secret in json.loads(cordon("secret", "ls", "--json").check().out)}


@pytest.fixture
def cordon(fresh_cordon, driver):
    return fresh_cordon


@pytest.fixture
def api(origin):
    return origin(reply(), API, tls=True)


@pytest.fixture
def sandbox(cordon, api):
    """Starts a sandbox, and gives a function that says what token the API then gets; None for a refusal."""

    def tokens():
        return [
            token.decode()
            for connection in api.connections
            for token in re.findall(rb"(?i)authorization: Bearer (\S*)", bytes(connection.received))
        ]

    @contextmanager
    def start(*credentials, **variables):
        options = policy(cordon, *(credentials or [{"env": "TOKEN", "secret": "acme"}]))
        with cordon.start("run", *options, "--", "bash", "-c", CLIENT, env=cordon.env | variables) as child:
            assert child.stdout.readline() == b"ready\n", child.stderr.read()

            def ask(variable="TOKEN"):
                before = tokens()
                child.stdin.write(f"{variable}\n".encode())
                child.stdin.flush()
                status = child.stdout.readline()
                new = tokens()
                for token in before:
                    new.remove(token)
                assert (status, len(new)) in [(b"200\n", 1), (b"403\n", 0)]
                return new[0] if new else None

            yield ask

    return start


class Issuer:
    """A token endpoint whose refresh tokens work once."""

    def __init__(self, lifetime):
        self.lifetime = lifetime
        self.refresh_token = new_value("refresh-")
        self.issued, self.requests = [], []
        self.down = False
        self._lock = threading.Lock()

    def __call__(self, connection):
        head = connection.read_head().decode()
        form = dict(
            parse_qsl(connection.read(int(re.findall(r"(?i)content-length: (\d+)", head)[0])).decode())
        )
        basic = re.search(r"(?i)authorization: Basic (\S+)", head)
        with self._lock:
            self.requests.append(form | ({"basic": base64.b64decode(basic[1]).decode()} if basic else {}))
            status, answer = self._answer(form)
        body = json.dumps(answer).encode()
        connection.send(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

    def _answer(self, form):
        if self.down:
            return 503, {"error": f"cannot serve {form}"}
        answer = {"access_token": new_value(), "token_type": "Bearer", "expires_in": self.lifetime}
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] != self.refresh_token:
                return 400, {"error": "invalid_grant", "error_description": form["refresh_token"]}
            answer["refresh_token"] = self.refresh_token = new_value("refresh-")
        self.issued.append(answer["access_token"])
        return 200, answer


OAUTH = ("secret", "set", "acme", "--token-url", f"https://{AUTH}/token", "--client-id", "my app")


def test_a_callers_variable_becomes_a_placeholder_of_its_shape(cordon, api):
    value = new_value("sk-ant-api03-")
    options = ("--allow", API, "--secret", f"KEY@{API}", "--secret", f"KEY@{API}:443")
    script = f'echo $KEY; curl -s -H "x-api-key: $KEY" https://{API}/'
    results = [cordon.sh(script, *options, env={"KEY": value}).check() for _ in range(2)]
    first, second = (result.out.split()[0] for result in results)
    assert len({first, second, value}) == 3
    assert re.fullmatch(r"sk-ant-api03-[A-Za-z0-9]{40}", first)
    assert api.received().count(value.encode()) == 2
    assert "no rule allows" not in results[0].err


def test_mistakes_with_a_callers_variable(cordon):
    value = new_value()
    secret = ("--secret", f"KEY@{API}")
    for options, variables, cause in [
        (secret, {}, "KEY, which is not set"),
        (secret, {"KEY": ""}, "KEY, which is empty"),
        (secret, {"KEY": value + "\r\nX: y"}, "KEY holds a line break"),
        ((*secret, "-e", "KEY"), {"KEY": value}, "-e KEY: it is a secret"),
        (
            (*secret, "-e", f"OTHER=Bearer {value}"),
            {"KEY": value},
            "-e OTHER would put the real value of KEY",
        ),
        (("--secret", f"KEY={value}@{API}"), {}, "ENV@HOST"),
        (policy(cordon, {"env": "KEY", "secret": "absent"}), {}, "there is no secret 'absent'"),
    ]:
        result = cordon.run("echo", "ran", options=options, env=variables).check(125)
        assert cause in result.err
        assert value not in result.err

    result = cordon.run("true", value, options=secret, env={"KEY": value}).check()
    assert f"KEY is bound to {API}, which no rule allows" in result.err
    assert "the command holds the real value of KEY" in result.err
    uninspected = cordon.policy(allow=[{"host": API, "protocol": "tls"}])
    assert "hides the requests" in cordon.sh("true", *secret, *uninspected, env={"KEY": value}).check().err


def test_the_policys_user_is_the_user(cordon):
    options = policy(cordon, process={"user": "root"})
    assert cordon.sh("id -un", *options).check().out == "root\n"
    assert "process.user is root" in cordon.sh("id -un", *options, "--user", "user").check(125).err


def test_aws_keys_come_from_the_caller_or_from_a_credential_process(cordon, api):
    entry = {"env": "AWS_ACCESS_KEY_ID", "sign": "aws-sigv4"}
    script = (
        "echo $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY ${AWS_SESSION_TOKEN-none}; curl -s --aws-sigv4 "
        f'aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" https://{API}/bucket/key'
    )
    key, session = new_value(), new_value()
    variables = {
        "AWS_ACCESS_KEY_ID": "ASIA" + "C" * 16,
        "AWS_SECRET_ACCESS_KEY": key,
        "AWS_SESSION_TOKEN": session,
    }
    stored = {"Version": 1, "AccessKeyId": "ASIA" + "S" * 16, "SecretAccessKey": key}
    stored["Expiration"] = "2099-01-01T02:00:00+02:00"
    cordon("secret", "set", "aws", "--", "cat", cordon.new_file(json.dumps(stored, indent=2))).check()
    assert listed(cordon)["aws"]["expires"] == "2099-01-01T00:00:00Z"

    for result in (
        cordon.sh(script, *policy(cordon, entry), env=variables),
        cordon.sh(script, *policy(cordon, entry | {"secret": "aws"})),
    ):
        assert re.fullmatch(r"AKIA[A-Z2-7]{16} \w{40} none\nok\n", result.check().out)
        assert key not in result.out
    received = api.received().decode()
    assert re.findall(r"Credential=(\w+)/", received) == ["ASIA" + "C" * 16, "ASIA" + "S" * 16]
    assert received.count(session) == 1


def test_rotation_and_removal_reach_a_running_sandbox(cordon, sandbox):
    first, second = new_value(), new_value()
    cordon("secret", "set", "acme", stdin=first + "\n").check()
    with sandbox() as ask:
        assert ask() == first
        assert listed(cordon)["acme"]["in_use"]
        cordon("secret", "set", "acme", stdin=second).check()
        assert ask() == second
        cordon("secret", "rm", "acme").check()
        assert ask() is None
        cordon("secret", "set", "acme", stdin=first).check()
        assert ask() == first
    wait_until(lambda: not listed(cordon)["acme"]["in_use"], "the secret to be released")
    assert "there is no secret 'other'" in cordon("secret", "rm", "other", "acme").check(2).err
    assert listed(cordon) == {}


def test_expiry_and_ttl_end_only_their_own_credentials(cordon, sandbox):
    value = new_value()
    cordon("secret", "set", "acme", stdin=value).check()
    entries = [
        {"env": "TOKEN", "secret": "acme"},
        {"env": "BRIEF", "ttl": "1s"},
        {"env": "LONG", "ttl": "1h"},
    ]
    with sandbox(*entries, BRIEF=value, LONG=value) as ask:
        assert ask() == value
        cordon("secret", "set", "acme", "--expires", "2s", stdin=value).check()
        wait_until(lambda: listed(cordon)["acme"]["state"] == "expired", "the secret to expire")
        assert [ask(), ask("BRIEF"), ask("LONG")] == [None, None, value]
    assert "will be refused: it has expired" in cordon.sh("true", *policy(cordon, entries[0])).check().err


def test_a_file_is_followed_as_it_changes(cordon, sandbox):
    first, second = new_value(), new_value()
    path = cordon.new_file(new_value())
    cordon("secret", "set", "acme", "--file", path.name).check()
    path.write_text(first + "\n")
    with sandbox() as ask:
        assert ask() == first
        cordon.new_file(second).rename(path)
        wait_until(lambda: ask() == second, "the new content")
        path.unlink()
        wait_until(lambda: ask() is None, "the credential to end")
        assert listed(cordon)["acme"]["state"] == "missing"


def test_a_command_is_run_again_and_its_last_value_outlasts_a_failure(cordon, sandbox):
    first, second = new_value(), new_value()
    path = cordon.new_file(first)
    command = ("sh", "-c", 'cat "$PLACE$UNSHARED"')
    variables = {"PLACE": str(path), "UNSHARED": "x"}
    cordon("secret", "set", "acme", "--refresh", "1s", "-e", "PLACE", "--", *command, env=variables).check()
    with sandbox() as ask:
        assert ask() == first
        cordon.new_file(second).rename(path)
        wait_until(lambda: ask() == second, "the new output")
        path.unlink()
        wait_until(lambda: listed(cordon)["acme"]["state"] == "failing", "the failure to show")
        titles, row = cordon("secret", "ls").check().out.splitlines()
        assert row.split()[:3] == ["acme", "command", "failing"]
        assert row[titles.index("PROBLEM") :] == listed(cordon)["acme"]["error"]
        assert ask() == second


def test_a_slow_renewal_neither_delays_a_removal_nor_undoes_it(cordon, sandbox):
    value = new_value()
    path, marker = cordon.new_file(value), cordon.new_file()
    command = ("sh", "-c", f"echo $$ >{marker}; exec cat {path}")
    cordon("secret", "set", "acme", "--refresh", "1s", "--timeout", "10m", "--", *command).check()
    with sandbox() as ask:
        os.mkfifo(pipe := cordon.directory / "pipe")
        pipe.rename(path)
        with path.open("w") as renewal:  # which returns once a renewal is reading it
            renewing = int(marker.read_text())
            assert ask() == value
            cordon("secret", "rm", "acme").check()
            assert ask() is None
            renewal.write(new_value())
        wait_until(lambda: not Path(f"/proc/{renewing}").exists(), "the renewal to end")
        assert ask() is None
        assert listed(cordon) == {}


def test_grants_may_be_larger_than_a_packet(sandbox):
    values = {f"KEY{number}": new_value() * 100 for number in range(20)}
    with sandbox(*({"env": name} for name in values), **values) as ask:
        assert ask("KEY19") == values["KEY19"]


def test_a_set_that_fails_says_why_quotes_nothing_and_changes_nothing(cordon):
    value = new_value()
    path, child = cordon.new_file(value), cordon.new_file()
    cordon("secret", "set", "acme", stdin="kept").check()
    for arguments, stdin, cause in [
        (["acme"], "\n", "the value is empty"),
        (["acme"], "x" * 16385, "limit of 16KiB"),
        (["acme"], value + "\0", "not UTF-8 text"),
        (["acme", value], "", "never from the command line"),
        ([f"acme={value}"], "", "never from the command line"),
        (["a/b"], value, "a secret's name"),
        (["acme", "--expires", "2001-01-01T00:00:00Z"], value, "expired already"),
        (["acme", "--expires", "soon"], value, "neither a duration"),
        (["acme", "--file", cordon.directory], "", "not a regular file"),
        (["acme", "--file", path, "--", "true"], "", "only one of"),
        (["acme", "--", "sh", "-c", f"cat {path}; cat {path} >&2; exit 3"], "", "failed with status 3"),
        (["acme", "--", "yes"], "", "limit of 16KiB"),
        (
            ["acme", "--timeout", "1s", "--", "sh", "-c", f"sleep 999 & echo $! >{child}; wait"],
            "",
            "within 1 s",
        ),
        (["acme", "--token-url", f"http://{AUTH}/", "--client-id", "a"], value, "https://"),
    ]:
        result = cordon("secret", "set", *arguments, stdin=stdin).check(2)
        assert cause in result.err
        assert value not in result.err + cordon.log()
    # On a very busy machine the time may have been up before there was one.
    wait_until(lambda: not Process.find(int(child.read_text() or 0)), "the command's child to end")
    assert [(each["name"], each["source"], each["state"]) for each in listed(cordon).values()] == [
        ("acme", "value", "ready")
    ]


def test_a_terminal_is_prompted_without_echo(cordon, sandbox):
    value = "v" * 5000
    ours, theirs = pty.openpty()
    with (
        open(ours, "r+b", buffering=0) as keyboard,
        open(theirs, "rb") as terminal,
        cordon.start("secret", "set", "acme", stdin=terminal) as child,
    ):
        assert child.stderr.read(13) == b"cordon: enter"
        keyboard.write(value.encode() + "é".encode() + b"\x7f\r")
        assert child.wait() == 0
        assert termios.tcgetattr(terminal)[3] & termios.ECHO
        os.set_blocking(ours, False)
        assert keyboard.read(100) is None
    with sandbox() as ask:
        assert ask() == value


def test_client_credentials_are_renewed_while_in_use(cordon, origin, sandbox):
    issuer = Issuer(lifetime=3600)
    origin(issuer, AUTH, tls=True)
    cordon(*OAUTH, "--client-auth", "post", stdin="p&ss").check()
    cordon(*OAUTH, "--scope", "read write", "--refresh", "1s", stdin="p&ss").check()
    assert issuer.requests == [
        {"grant_type": "client_credentials", "client_id": "my app", "client_secret": "p&ss"},
        {"grant_type": "client_credentials", "scope": "read write", "basic": "my%20app:p%26ss"},
    ]
    with sandbox() as ask:
        first = ask()
        assert first in issuer.issued
        wait_until(lambda: ask() in set(issuer.issued) - {first}, "a new token")


def test_a_token_endpoint_is_verified_and_never_quoted(cordon, network, origin):
    issuer = Issuer(lifetime=3600)
    origin(issuer, AUTH, tls=True)
    stranger = {"SSL_CERT_FILE": str(Authority(network.new_directory("stranger"), "Stranger").path)}
    assert "certificate" in cordon(*OAUTH, stdin="secret", env=stranger).check(2).err
    assert issuer.requests == []

    spent = new_value()
    refused = cordon(*OAUTH, "--refresh-token-file", "-", stdin=spent).check(2).err
    assert "400, invalid_grant" in refused
    issuer.down = True
    assert spent not in refused + cordon(*OAUTH, "--refresh-token-file", "-", stdin=spent).check(2).err


def test_a_token_endpoint_is_reached_through_the_callers_proxy(cordon, origin):
    issuer = Issuer(lifetime=3600)
    origin(issuer, AUTH, tls=True)
    proxy = origin(reply(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n"), "proxy.example.org", port=3128)
    cordon(*OAUTH, stdin="secret", env={"HTTPS_PROXY": proxy.url}).check(2)
    assert proxy.received().startswith(f"CONNECT {AUTH}:443 ".encode())
    assert issuer.requests == []
    cordon(*OAUTH, stdin="secret", env={"HTTPS_PROXY": proxy.url, "NO_PROXY": AUTH}).check()


def test_rotated_refresh_tokens_survive_an_outage_and_cordonds_death(cordon, origin, sandbox):
    issuer = Issuer(lifetime=3)
    origin(issuer, AUTH, tls=True)
    mine = new_value()
    cordon(*OAUTH, "--refresh-token-file", cordon.new_file(issuer.refresh_token)).check()
    with sandbox({"env": "TOKEN", "secret": "acme"}, {"env": "MINE"}, MINE=mine) as ask:
        wait_until(lambda: ask() in issuer.issued[1:], "a renewed token")
        issuer.down = True
        wait_until(lambda: ask() is None, "the token to expire")
        assert "503" in wait_until(lambda: listed(cordon)["acme"]["error"], "the failure to show")
        cordon.server().end()
        assert ask("MINE") == mine

        issuer.down = False
        before = len(issuer.issued)
        cordon("ls").check()
        wait_until(lambda: ask() in issuer.issued[before:], "the next cordond to renew it")
        assert ask("MINE") == mine


def test_a_callers_value_outlives_cordond(cordon, sandbox):
    value = new_value()
    with sandbox({"env": "TOKEN"}, TOKEN=value) as ask:
        cordon.server().end()
        cordon("ls").check()
        assert ask() == value


def test_no_value_is_in_the_clear_in_the_home_or_in_a_process_listing(cordon, origin, sandbox):
    issuer = Issuer(lifetime=3600)
    origin(issuer, AUTH, tls=True)
    stored, mine, client_secret = new_value(), new_value(), new_value()
    cordon("secret", "set", "plain", stdin=stored).check()
    cordon(
        *OAUTH,
        "--refresh-token-file",
        cordon.new_file(issuer.refresh_token),
        "--client-secret-file",
        "-",
        stdin=client_secret,
    ).check()
    entries = [{"env": "TOKEN", "secret": "acme"}, {"env": "PLAIN", "secret": "plain"}, {"env": "MINE"}]
    with sandbox(*entries, MINE=mine) as ask:
        assert [ask(), ask("PLAIN"), ask("MINE")] == [issuer.issued[0], stored, mine]
        values = (stored, mine, client_secret, issuer.refresh_token, *issuer.issued)
        assert cordon.stored("cordon-secrets-key", *values) == {"cordon-secrets-key"}
        paths = [
            Path(f"/proc/{each.pid}/{part}") for each in cordon.processes() for part in ("cmdline", "environ")
        ]
        seen = cordon("secret", "ls").check().stdout + cordon("secret", "ls", "--json").check().stdout
        for path in paths:
            with suppress(OSError):
                seen += path.read_bytes()
        assert b"cordon-gateway" in seen
        for value in values:
            assert value.encode() not in seen
        assert (cordon.home / "secrets.key").stat().st_mode & 0o777 == 0o600


def test_a_secret_whose_key_is_lost_can_be_listed_and_set_again(cordon):
    cordon("secret", "set", "acme", stdin="one").check()
    (cordon.home / "secrets.key").unlink()
    assert listed(cordon)["acme"]["state"] == "unreadable"
    options = policy(cordon, {"env": "TOKEN", "secret": "acme"})
    assert "will be refused: open secrets.key" in cordon.sh("true", *options).check().err
    cordon("secret", "set", "acme", stdin="two").check()
    assert listed(cordon)["acme"]["state"] == "ready"
    assert "TOKEN belongs to a credential" in cordon.sh("true", *options, "-e", "TOKEN=x").check(125).err


def test_a_store_of_version_1_is_migrated(cordon):
    cordon.home.mkdir(0o700)
    record = json.dumps({"version": 1, "machine": {"driver": "container", "template": "base"}})
    with closing(sqlite3.connect(cordon.home / "store.db")) as store, store:
        store.execute(
            "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, created INTEGER NOT NULL, desired INTEGER NOT NULL,"
            " owner_pid INTEGER NOT NULL, owner_started INTEGER NOT NULL, record TEXT NOT NULL)"
        )
        store.execute("PRAGMA user_version = 1")
        store.execute("INSERT INTO sandboxes VALUES ('0123456789ab', 1, 2, 0, 0, ?)", [record])
    cordon("secret", "set", "acme", stdin="value").check()
    assert list(listed(cordon)) == ["acme"]
    assert [each["driver"] for each in json.loads(cordon("ls", "--json").check().out)] == ["container"]
