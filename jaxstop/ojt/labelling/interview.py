"""Ask a person for labels in the terminal.

It shows the rows that a `Session` chooses, and reads labels and commands. Everything goes to
stderr, so that stdout can be JSON.
"""

import io
import re
import sys
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches

from jaxstop.errors import InputError
from jaxstop.io.formats.sheet import Sheet, category_key
from jaxstop.ojt.labelling.session import Session

HELP = """Type the row's label and press Enter. Every answer is saved at once.
  /skip            leave this row to the agent; it costs no question
  /undo            take back the last answer
  /fix ROW LABEL   correct an earlier answer, or label any row
  /list            show the answers so far
  /quit            stop; the same command resumes"""

_MOST_COLUMNS_SHOWN, _MOST_CHARACTERS_SHOWN = 40, 400
_GARBLED = re.compile("[\x1b\ud800-\udfff]")


def interview(session: Session, sheet: Sheet) -> bool:
    """Ask for labels, and return True when no question is left or False if the person leaves."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        with suppress(io.UnsupportedOperation):
            sys.stdin.reconfigure(errors="surrogateescape")
    row = session.next_row()
    if row is not None:
        _say(HELP)
    while row is not None:
        _show(session, sheet, row)
        match line := _read_command(session, sheet):
            case "/quit":
                return False
            case "/undo":
                undone = session.undo()
                if undone in session.answers.given:
                    _say_label(session, sheet, undone)
                else:
                    session.teach(row)  # which withdraws the question
                    row = undone
                continue
            case "/fix":
                if (
                    row not in session.answers.given
                    and len(session.answers.labels) < session.questions
                ):
                    continue
            case _:
                session.record(row, None if line == "/skip" else line.removeprefix("/"))
        row = session.next_row()
    return True


def parse_fix(sheet: Sheet, text: str) -> tuple[int, str]:
    """Parse "ROW LABEL" or "ROW=LABEL" into a row's index and its label.

    ROW is the number that the questions show.
    """
    found = re.fullmatch(r"\s*([0-9]{1,12})(?:\s*=\s*|\s+)(\S.*)", text)
    if not found or _GARBLED.search(text):
        raise InputError(f"{text!r} is no correction. Give a row's number and its label: 12=spam.")
    row = int(sheet.rows.searchsorted(int(found[1])))
    if row == len(sheet.rows) or sheet.rows[row] != int(found[1]):
        span = f"{sheet.rows[0]} to {sheet.rows[-1]}"
        raise InputError(f"{sheet.source} has no row {found[1]}. Its rows are numbered {span}.")
    return row, found[2].strip()


def printable(text: str) -> str:
    """Shorten a cell's text and escape its control characters, so it cannot move the cursor."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:_MOST_CHARACTERS_SHOWN])
    return shown + "…" * (len(text) > _MOST_CHARACTERS_SHOWN)


def _read_command(session: Session, sheet: Sheet) -> str:
    """Read typed lines until one is a label, or a command that ends or changes the question.

    It carries out other commands, such as /list, itself. It asks the person to confirm a label that
    looks misspelt.
    """
    doubted = None
    while True:
        print("label> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
        if not line:
            _say("")
            return "/quit"
        line = line.strip().removeprefix("\ufeff")
        command, _, rest = line.partition(" ")
        command = command.lower()
        if _GARBLED.search(line):
            _say("That holds an arrow key, or is not in the terminal's encoding. Type it again.")
        elif command == "/undo" and not session.answers.given:
            _say("There is nothing to take back.")
        elif command in ("/quit", "/skip", "/undo"):
            return command
        elif command == "/fix":
            try:
                correction = parse_fix(sheet, rest)
            except InputError as error:
                _say(str(error))
                continue
            session.record(*correction)
            _say_label(session, sheet, correction[0])
            return command
        elif command == "/list":
            for row in session.answers.given:
                _say_label(session, sheet, row)
        elif line and (not line.startswith("/") or line.startswith("//")):
            if line == doubted or not (near := _misspelt(line, session.classes)):
                return line
            if not sys.stdin.isatty():  # a script cannot reply, and its next line is a new answer
                _say(f"{printable(line)} is a new label. Did you mean {near}? /fix corrects it.")
                return line
            _say(f"Did you mean {near}? Type that, or the same again for a new label.")
            doubted = line
        else:
            _say(HELP)


def _misspelt(label: str, classes: list[str]) -> str | None:
    """Return the known class that a new label is one typing slip away from, or None.

    Labels that differ in their digits are taken as meant.
    """
    known = {category_key(name): name for name in classes}
    if (typed := category_key(label)) in known or len(typed) < 4:
        return None
    alike = [name for name in known if re.findall(r"\d+", name) == re.findall(r"\d+", typed)]
    near = get_close_matches(typed, alike, n=1, cutoff=0.75)
    return printable(known[near[0]]) if near and _slips(typed, near[0]) <= 1 else None


def _slips(typed: str, name: str) -> int:
    """Count the letters added, dropped or changed between two words. A swap counts as one."""
    shared = sum(block.size for block in SequenceMatcher(a=typed, b=name).get_matching_blocks())
    return max(len(typed), len(name)) - shared


def _show(session: Session, sheet: Sheet, row: int) -> None:
    """Print the row that is being asked about, and the labels used so far."""
    number = len(session.answers.labels) + 1
    _say(f"\nQuestion {number} of {session.questions}: row {sheet.rows[row]}")
    shown = {
        name: printable(sheet.names[name]) for name in list(sheet.columns)[:_MOST_COLUMNS_SHOWN]
    }
    for name, title in shown.items():
        cell = sheet.columns[name][row].as_py()
        text = printable("" if cell is None else str(cell))
        _say(f"  {title.ljust(max(map(len, shown.values())))}  {text}")
    if hidden := len(sheet.columns) - len(shown):
        _say(f"  and {hidden} more columns")
    if session.classes:
        _say(f"Labels so far: {printable(', '.join(session.classes))}")


def _say_label(session: Session, sheet: Sheet, row: int) -> None:
    """Print the label that a row now has, or that it was skipped."""
    _say(f"  Row {sheet.rows[row]} is {printable(session.answers.given[row] or 'skipped')}.")


def _say(text: str) -> None:
    """Print a line to stderr."""
    print(text, file=sys.stderr)
