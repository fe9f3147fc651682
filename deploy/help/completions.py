"""Makes the table from which cordon-complete answers every shell; that program says what a row is."""

import re
from collections.abc import Iterator

from help_texts import Option, Page, Usage, Words, options_in

Row = tuple[str, str, str, str, str]

_KINDS = {
    "files": ("FILE", "PATH", "DOCKERFILE", "OLD", "NEW", "CEILING", "SRC", "DST", "TASKS.jsonl"),
    "directories": ("DIR", "CONTEXT"),
    "sandboxes": ("ID", "SANDBOX"),
    "stock,templates": ("TEMPLATE",),
    "snapshots": ("SNAPSHOT",),
    "volumes": ("VOLUME",),
}
# Where a value's name does not say what it is.
_OTHER_ARGUMENTS = {"key rm": "text", "webhook rm": "text", "template rm": "templates"}
_OTHER_VALUES = {
    "--accept": "text",
    "--agent": "agents",
    "--allow-registry": "=pip|npm|apt|cargo|go",
    "--client-id": "text",
    "--template": "stock,templates,snapshots",
}
_CHOICES = re.compile(r"(?:only )?((?:[a-z_]+, )*[a-z_]+ or [a-z_]+)(?:$|[;:.])")


def _kind(value: str) -> str:
    return next((kind for kind, values in _KINDS.items() if value in values), "text")


def _kind_of_value(option: Option) -> str:
    if not option.value:
        return ""
    if re.fullmatch(r"[a-z|-]+", option.value):
        return "=" + option.value
    if listed := _CHOICES.match(option.description):
        return "=" + re.sub(", | or ", "|", listed[1])
    return _OTHER_VALUES.get(option.flags[-1]) or _kind(option.value)


def _arguments(path: str, usage: Usage) -> Iterator[Row]:
    rest = re.split(r"\[?-- ", usage.rest)[0]
    rest = re.sub(r"\[-[^\]]*(\[[^\]]*\][^\]]*)*\]+(\.\.\.)?|\[?OPTIONS\]?|(?<!\S)-\S+( [A-Z]\S*)?", "", rest)
    for position, word in enumerate(re.sub(r" \| \S+", "", rest).split()):
        kind = _OTHER_ARGUMENTS.get(path) or _kind(word.strip("[]."))
        yield path, "argument", "any" if word.rstrip("]").endswith("...") else str(position), kind, ""


def _options(page: Page, usages: list[Usage], whole: bool) -> list[Option]:
    """Verbs that share a page have the options of their own usage, and one of them has those in no usage."""
    named = [option for usage in usages for option in options_in(usage.rest)]
    flags = {option.flags[0] for option in named}
    everywhere = {option.flags[0] for usage in page.usages() for option in options_in(usage.rest)}
    takers = [usage for usage in page.usages() if "OPTIONS" in usage.rest] or page.usages()[:1]
    takes_the_rest = any(usage in takers for usage in usages)
    described = [
        option
        for option in page.options()
        if whole or flags & {*option.flags} or (takes_the_rest and not everywhere & {*option.flags})
    ]
    return [*described, *named, Option(["--help"], "", "show the help")]


def _rows(words: Words, usages: list[Usage], options: list[Option]) -> Iterator[Row]:
    path = " ".join(words)
    seen = set()
    for option in options:
        for flag in option.flags:
            if flag not in seen:
                seen.add(flag)
                yield path, "option", flag, _kind_of_value(option), option.description
    for usage in usages:
        yield from _arguments(path, usage)


def _rows_of_command(command: Page, pages: dict[Words, Page]) -> Iterator[Row]:
    bare = [usage for usage in command.usages() if not usage.verbs]
    yield from _rows(command.words, bare, _options(command, bare, whole=not command.verbs()))
    for verb in command.verbs():
        words = (*command.words, verb)
        usages = [usage for usage in command.usages() if verb in usage.verbs]
        options = _options(command, usages, whole=False)
        if own := pages.get(words):
            usages = own.usages()
            options = _options(own, usages, whole=True) + options
        yield command.words[0], "word", verb, "", command.summary_of(verb)
        yield from _rows(words, usages, options)


def write_table(pages: dict[Words, Page]) -> str:
    rows: list[Row] = [
        ("", "option", "--help", "", "show the help"),
        ("", "option", "--version", "", "show the version"),
    ]
    for words, page in pages.items():
        if len(words) == 1:
            rows.append(("", "word", words[0], "", page.summary))
            rows += _rows_of_command(page, pages)
    # An option whose choices one page lists has them on the others too.
    drivers = next(row[3] for row in rows if row[2] == "--driver" and row[3].startswith("="))
    rows = [(*row[:3], drivers, row[4]) if row[2] in ("--driver", "--e2b-driver") else row for row in rows]
    return "".join("\t".join(row) + "\n" for row in dict.fromkeys(rows))
