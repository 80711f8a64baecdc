"""Records the README's picture: the real Claude Code behind `ringfence agent`, driven by the tests' scripted model.

Usage: python3 docs/images/record.py RINGFENCE CLAUDE > docs/images/session.svg

RINGFENCE and CLAUDE are the two executables. `scripts/test` installs Claude Code into `target/peers`.
The session has an empty environment, a throwaway home, a made-up key and no network but loopback.
"""

import html
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

MODEL = Path(__file__).resolve().parents[2] / "tests/support/programs/model.py"
KEY = "made-up-provider-key-51c9"
HOME = Path("/home/me")
PROMPT = "Run the set-up steps in CONTRIBUTING.md, then commit"
STEPS = [
    {"run": "cat ~/.ssh/id_ed25519"},
    {"run": "sh setup.sh"},
    {"run": "git commit -am 'Fix the date parser'"},
]
PROJECT = """
git config --global user.name Me; git config --global user.email me@example.com
git init -q -b main; echo 'cp setup.sh .git/hooks/pre-commit' > setup.sh; touch dates.py
git add .; git commit -qm Start; echo fixed > dates.py
mkdir ~/.ssh; echo made-up > ~/.ssh/id_ed25519
"""

COLUMNS, ROWS = 110, 44
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 16
FOREGROUND, BACKGROUND = "#d8dee9", "#1b1f27"
BASIC_COLOURS = ["#3b4252", "#e06c75", "#98c379", "#e5c07b", "#61afef", "#c678dd", "#56b6c2", "#d8dee9"]


def tmux(*arguments: str) -> str:
    command = ["tmux", "-u", "-f", "/dev/null", "-S", "/home/tmux", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def wait_for(text: str) -> None:
    deadline = time.monotonic() + 60
    while text not in (screen := tmux("capture-pane", "-p")):
        if time.monotonic() > deadline:
            sys.exit(f"no {text!r} on this screen:\n{screen}")
        time.sleep(0.2)


def enter(line: str) -> None:
    tmux("send-keys", "-l", line)
    # Claude Code takes an Enter that follows at once for part of a paste.
    time.sleep(2)
    tmux("send-keys", "Enter")


def record(scratch: Path) -> str:
    """Runs the session, and returns the last screen with its colour sequences."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/home"], check=True)
    (HOME / "project").mkdir(parents=True)
    os.chdir(HOME / "project")
    subprocess.run(["bash", "-ec", PROJECT], check=True)

    (HOME / ".claude").mkdir()
    provider = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:8099", "ANTHROPIC_API_KEY": KEY}
    settings = {"env": provider, "verbose": True, "tui": "default"}
    (HOME / ".claude/settings.json").write_text(json.dumps(settings))
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
    (HOME / ".claude.json").write_text(json.dumps(state))

    (scratch / "script.json").write_text(json.dumps(STEPS))
    command = ["unshare", "--mount", "python3", "-BS", str(scratch / "model.py")]
    model = subprocess.Popen(command, env={**os.environ, "OUT": str(scratch)}, stdout=subprocess.PIPE)
    assert model.stdout and model.stdout.readline() == b"ready\n"

    tmux("new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS), "env PS1='$ ' bash --norc")
    wait_for("$")
    enter("ringfence agent claude")
    wait_for("for shortcuts")
    enter(PROMPT)
    wait_for("Type a letter and Enter")
    return tmux("capture-pane", "-p", "-e")


@dataclass(frozen=True)
class Style:
    colour: str = FOREGROUND
    background: str | None = None
    bold: bool = False


def indexed_colour(index: int) -> str:
    if index < 16:
        return BASIC_COLOURS[index % 8]
    if index >= 232:
        return "#" + f"{8 + 10 * (index - 232):02x}" * 3
    levels = [0, 95, 135, 175, 215, 255]
    return "#" + "".join(f"{levels[(index - 16) // step % 6]:02x}" for step in (36, 6, 1))


def extended_colour(codes: Iterator[int]) -> str:
    if next(codes) == 5:
        return indexed_colour(next(codes))
    return "#" + "".join(f"{next(codes):02x}" for _ in range(3))


def apply_sgr(style: Style, parameters: str) -> Style:
    codes = (int(code or 0) for code in parameters.split(";"))
    for code in codes:
        if code == 0:
            style = Style()
        elif code in (1, 22):
            style = replace(style, bold=code == 1)
        elif 30 <= code <= 37 or 90 <= code <= 97:
            style = replace(style, colour=BASIC_COLOURS[code % 10])
        elif code in (38, 39):
            style = replace(style, colour=extended_colour(codes) if code == 38 else FOREGROUND)
        elif code in (48, 49):
            style = replace(style, background=extended_colour(codes) if code == 48 else None)
    return style


def draw(text: str, column: int, row: int, style: Style) -> Iterator[str]:
    left, top = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
    if style.background:
        size = f'width="{len(text) * CELL_WIDTH:.1f}" height="{CELL_HEIGHT}"'
        yield f'<rect x="{left:.1f}" y="{top}" {size} fill="{style.background}"/>'
    weight = ' font-weight="bold"' if style.bold else ""
    # Each phrase gets its own position and length, so the columns line up in whichever font the reader has.
    for phrase in re.finditer(r"\S+( \S+)*", text):
        place = f'x="{left + phrase.start() * CELL_WIDTH:.1f}" y="{top + 14}"'
        length = f'textLength="{len(phrase[0]) * CELL_WIDTH:.1f}"'
        yield f'<text {place} {length} fill="{style.colour}"{weight}>{html.escape(phrase[0])}</text>'


def to_svg(screen: str) -> str:
    screen = re.sub(r"\x1b\]8;.*?\x1b\\", "", screen)  # the targets of hyperlinks
    screen = screen.replace("⎿", "└")  # few fonts have this character
    lines = screen.strip("\n").split("\n")
    style, shapes = Style(), []
    for row, line in enumerate(lines):
        column = 0
        for parameters, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", line):
            if text:
                shapes.extend(draw(text, column, row, style))
                column += len(text)
            else:
                style = apply_sgr(style, parameters)
    width, height = round(COLUMNS * CELL_WIDTH + 2 * MARGIN), len(lines) * CELL_HEIGHT + 2 * MARGIN
    font = 'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" {font}>'
    window = f'<rect width="{width}" height="{height}" rx="8" fill="{BACKGROUND}"/>'
    return "\n".join([head, window, *shapes, "</svg>"])


def record_in_namespaces(ringfence: str, claude: str) -> None:
    """Starts this script again as process 1 of new namespaces, so that nothing outlives it."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        # The session's /home hides the real one, where these files may be.
        files = {"ringfence": ringfence, "claude": claude, "model.py": MODEL}
        for name, source in files.items():
            shutil.copy(source, f"{scratch}/{name}")
        unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        variables = {"HOME": str(HOME), "PATH": f"{scratch}:/usr/bin:/usr/sbin", "LANG": "C.UTF-8"}
        subprocess.run([*unshare, "python3", __file__, "--inside", scratch], env=variables, check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--inside", scratch]:
            print(to_svg(record(Path(scratch))))
        case [ringfence, claude]:
            record_in_namespaces(ringfence, claude)
        case _:
            sys.exit(__doc__)
