"""Reads {"database", "sql"} on stdin, and prints a JSON object for each row."""

import json
import sqlite3
import sys
from pathlib import Path

READING: set[int] = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}


def authorize(action: int, *_details: object) -> int:
    """A read-only database alone would still let ATTACH and VACUUM INTO write other files."""
    return sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY


def main() -> None:
    arguments: dict[str, str] = json.load(sys.stdin)
    uri = Path(arguments["database"]).resolve().as_uri()
    try:
        database = sqlite3.connect(f"{uri}?mode=ro", uri=True)
        database.row_factory = sqlite3.Row
        database.set_authorizer(authorize)
        for row in database.execute(arguments["sql"]):
            print(json.dumps(dict(row), default=bytes.hex))
    except sqlite3.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
