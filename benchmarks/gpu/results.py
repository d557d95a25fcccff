"""The results folder. Each result is a line, written as soon as it is known."""

import json
from contextlib import suppress
from pathlib import Path

FAILURE = "failure"  # In place of a measure's name for a whole case, or as a measure's only key.


def has_failed(figures):
    return isinstance(figures, dict) and FAILURE in figures


class Results:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file, self.log = self.folder / "results.jsonl", self.folder / "engines.log"

    def add(self, case, name, value):
        with self.file.open("a") as file:
            # The newline comes first, to end a line that a killed process left unfinished.
            file.write("\n" + json.dumps([case, name, value]))

    def forget(self, case, *, only_failures=False):
        for name, value in self.of(case).items():
            if not only_failures or name == FAILURE or has_failed(value):
                self.add(case, name, None)

    def read(self):
        """Each case's results by name."""
        cases = {}
        for line in self.file.read_text().splitlines() if self.file.exists() else ():
            with suppress(json.JSONDecodeError):
                case, name, value = json.loads(line)
                saved = cases.setdefault(case, {})
                if value is None:
                    saved.pop(name, None)
                else:
                    saved[name] = value
        return cases

    def of(self, case):
        return self.read().get(case, {})

    def missing(self, case, measures):
        """A failed case has nothing left to try."""
        saved = self.of(case)
        return [] if FAILURE in saved else [name for name in measures if name not in saved]
