import functools
import runpy
from dataclasses import dataclass

import pytest
import torch
from transformers import AutoTokenizer

from workbench.export.export import Shareable
from workbench.export.formats import Format


@dataclass
class Outcome:
    source: str
    printed: str
    reply: list | None
    exit_message: str | None

    def _codes(self, opening):
        lines = (line.removeprefix(opening) for line in self.printed.splitlines() if line.startswith(opening))
        return {code for line in lines for code in line.partition(" (")[0].split(", ")}

    @property
    def showed(self):
        return self._codes("FAULT SHOWED: ")

    @property
    def not_seen(self):
        return self._codes("not seen: ")


_load_once = functools.cache(AutoTokenizer.from_pretrained)


@pytest.fixture
def reproduce(tmp_path, capsys, monkeypatch):
    """Runs a lane's script in this process, which saves importing torch for each."""

    def reproduce(trace, lane=None, *, with_text=True, edit=lambda source: source):
        source = edit(Shareable(trace, with_text=with_text).export(Format.SCRIPT, lane).text)
        (tmp_path / "reproduce.py").write_text(source, encoding="utf-8")
        capsys.readouterr()
        names, message = {}, None
        with monkeypatch.context() as patch, torch.enable_grad():
            patch.setattr(AutoTokenizer, "from_pretrained", _load_once)
            try:
                names = runpy.run_path(str(tmp_path / "reproduce.py"))
            except SystemExit as leaving:
                message = leaving.code
        return Outcome(source, capsys.readouterr().out, names.get("reply"), message)

    return reproduce
