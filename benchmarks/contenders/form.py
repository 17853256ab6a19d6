"""Starts `gastrorisk form`, and submits each set of answers in a JSON file.

Arguments: FILE
"""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from benchmarks.contenders import time_and_report

if __name__ == "__main__":
    forms = [urlencode(row).encode() for row in json.loads(Path(sys.argv[1]).read_text())]
    command = [str(Path(sys.executable).with_name("gastrorisk")), "form"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().split()[1]
            opener = build_opener(ProxyHandler({}))
            time_and_report(
                lambda: [opener.open(url, form).read() for form in forms],
                lambda pages: sum(b'class="scored' in page for page in pages),
            )
        finally:
            server.terminate()
