"""The manuals, the completions and the package's lists. tests/install tries whole installations."""

import re
import sys

import pytest
from harness import BUILD, ROOT, execute
from harness.sandbox import Sandbox

HELP = ROOT / "deploy/help"

# Each types its second argument into a real shell, and prints what that offers, one a line.
BASH = r"""
. "$1/cordon.bash"
compopt() { echo "<$2>"; }
COMP_LINE=$2 COMP_POINT=${#2}
_cordon cordon "${2##*[ =:]}"
printf '%s\n' "${COMPREPLY[@]}"
"""
FISH = r"""
source $argv[1]/cordon.fish
complete --do-complete $argv[2] | string replace --regex '\t.*' '' | string replace --regex '^--[^=]+=' ''
true
"""
# Zsh completes only on a terminal. What it would insert is caught on its way through compadd.
ZSH = r"""
zmodload zsh/zpty
cp $1/cordon.zsh $1/_cordon
cat >$1/setup.zsh <<END
fpath=($1 \$fpath)
autoload -U compinit && compinit -u -d $1/dump
compadd() {
    local -a found
    [[ \${@[(I)-[ADO]]} != 0 ]] || { builtin compadd -O found "\$@"; print -rl -- \$found >>$1/offers }
    builtin compadd "\$@"
}
finish() { exit }
comppostfuncs=(finish)
print is-\$((1 + 1))-ready
END
: >$1/offers
zpty shell zsh -f -i
zpty -w shell "source $1/setup.zsh"
zpty -r shell seen '*is-2-ready*'
zpty -w -n shell "$2"$'\t'
zpty -r shell >/dev/null
cat $1/offers
"""
SHELLS = {
    "bash": ("bash", "-c", BASH, "-"),
    "fish": ("fish", "-N", "-c", FISH),
    "zsh": ("zsh", "-fc", ZSH, "-"),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """What Meson makes of deploy/help, for the programs where they are."""
    directory = tmp_path_factory.mktemp("help")
    outputs = (directory / "man1", directory / "completions.tsv")
    execute(sys.executable, "-B", HELP / "generate", BUILD / "cordon", "/guides", *outputs).check()
    for template in HELP.glob("*.in"):
        text = re.sub("@datadir@|@libexec@", str(directory), template.read_text())
        (directory / template.stem).write_text(text.replace("@bindir@", str(BUILD)))
    (directory / "cordon-complete").chmod(0o755)
    return directory


def offers(shell, made, cordon, line):
    environment = {"PATH": f"{BUILD}:/usr/bin:/bin", "HOME": str(made), "CORDON_HOME": str(cordon.home)}
    result = execute(*SHELLS[shell], made, line, env=environment | {"TERM": "dumb"}, cwd=made).check()
    return set(result.out.split())


def words_of(text):
    return re.findall(r"[\w-]+", text)


def test_groff_finds_no_fault_in_any_manual(made):
    pages = sorted((made / "man1").iterdir())
    assert {"cordon.1", "cordon-run.1", "cordon-policy-check.1", "cordon-verify.1"} <= {p.name for p in pages}
    assert execute("groff", "-man", "-ww", "-Tutf8", "-z", *pages).check().err == ""


@pytest.mark.parametrize("command", ["", "run", "secret", "serve", "quota", "policy check"])
def test_a_manual_has_every_word_of_the_help_in_order(made, cordon, command):
    environment = {"PATH": "/usr/bin:/bin", "MANPATH": str(made), "MANWIDTH": "2000"}
    manual = execute("man", "-".join(["cordon", *command.split()]), env=environment).check().out
    rest = iter(words_of(manual))
    for word in words_of(cordon(*command.split(), "--help").check().out.removeprefix("Usage:")):
        assert word in rest, manual


def test_each_option_that_is_offered_exists_and_takes_a_value_or_not(made, fresh_cordon):
    """Each is used wrongly, so that nothing runs, and the complaint shows what the command knows of it."""
    rows = [line.split("\t") for line in (made / "completions.tsv").read_text().splitlines()]
    options = [(path, name, kind) for path, row, name, kind, _ in rows if path and row == "option"]
    assert ("run", "--allow-read", "text") in options and ("key create", "--name", "text") in options
    wrong = []
    for path, name, kind in options:
        if name.startswith("--") and name != "--help":
            command = (BUILD / "cordon", *path.split(), name if kind else f"{name}=x")
            complaint = execute(*command, env={"CORDON_HOME": str(fresh_cordon.home)}).err
            if ("needs a value" if kind else "takes no value") not in complaint:
                wrong.append((path, name, complaint))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes_without_starting_a_server(made, fresh_cordon, shell):
    for line, expected in {
        "cordon sna": {"snapshot"},
        "cordon cluster u": {"undrain"},
        "cordon policy check --sa": {"--sarif"},
        "cordon run -t --driver ": {"firecracker", "qemu", "container"},
        "cordon run --on-expiry=su": {"suspend"},
        "cordon run --policy completions.t": {"<default>" if shell == "bash" else "completions.tsv"},
        "cordon run --agent ": {"claude", "codex"},
        "cordon run --allow-registry c": {"cargo"},
        "cordon setup code": {"code-interpreter-v1"},
        "cordon run -- ls --allo": set(),
        "cordon exec ": set(),
    }.items():
        assert offers(shell, made, fresh_cordon, line) == expected, line
    assert not fresh_cordon.server()


def test_shells_complete_the_names_that_a_running_server_has(made, cordon):
    with Sandbox.create(cordon, "--driver", "container", "--name", "completed"):
        snapshot = cordon("snapshot", "completed").check().out.strip()
        for shell in SHELLS:
            assert offers(shell, made, cordon, "cordon exec --user root compl") == {"completed"}, shell
            assert snapshot in offers(shell, made, cordon, "cordon run --template "), shell
    cordon("snapshot", "rm", snapshot).check()
    assert "--names needs" in cordon("--names", "secrets").check(2).err


def test_the_package_keeps_up_with_the_source():
    control = (ROOT / "debian/control").read_text()
    listed = {line.strip(" ,") for line in control.partition("Recommends:")[0].splitlines()}
    groups = dict(
        re.findall(r"^\[(\w+)\]\n(.*?)\n\n", (ROOT / "scripts/packages.txt").read_text(), re.M | re.S)
    )
    # build-essential and Meson bring these, and only the examples use those.
    assert set(groups["build"].splitlines()) - listed == {"gcc", "libc6-dev", "make", "ninja-build"}
    assert set(groups["run"].splitlines()) - listed == {"curl", "iproute2", "openssl"}

    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.c"))
    loaded = set(re.findall(r'#define \w*LIBRARY "(lib[\w-]+)\.so', sources))
    assert loaded == set(re.findall(r"(lib[\w-]+)\.so", (ROOT / "debian/rules").read_text()))

    version = execute(BUILD / "cordon", "--version").check().out.split()[1]
    assert (ROOT / "debian/changelog").read_text().startswith(f"cordon ({version}) ")
