"""The page's modules fit together. No compiler checks that, and most browser tests are slow."""

import re

from treadle_tools.server.viewing.static import FOLDER

IMPORT = re.compile(r'^import \{([^}]*)\} from "([^"]+)";', re.MULTILINE)
EXPORT = re.compile(r"^export (?:async )?(?:const|function|class) (\w+)", re.MULTILINE)


def test_every_module_is_imported_and_has_what_is_asked_of_it():
    sources = {file.resolve(): file.read_text("utf-8") for file in FOLDER.rglob("*.js")}
    imported = set()
    for file, source in sources.items():
        for names, path in IMPORT.findall(source):
            imported.add(target := (file.parent / path).resolve())
            assert {*re.findall(r"\w+", names)} <= {*EXPORT.findall(sources[target])}, file
    assert [file.name for file in sources.keys() - imported] == ["main.js"]
