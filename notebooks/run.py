"""Executes the notebooks, each in a fresh kernel and an empty folder.

Data sets are read from $PYG_EDGEFEAT_DATA, by default ./data.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from traitlets.config import Config

NOTEBOOKS = sorted(Path(__file__).parent.glob('*.ipynb'))

OFFLINE = """
import sys

def _refuse_network(event, _):
    if event in ('socket.getaddrinfo', 'socket.connect'):
        raise RuntimeError('Expected the data to be there (got a download)')

sys.addaudithook(_refuse_network)
"""


def execute(path: Path, root: Path, offline: bool) -> NotebookNode:
    """Returns a notebook with fresh outputs. A warning is an error."""
    notebook = nbformat.read(path, as_version=4)
    env = os.environ | {
        'PYG_EDGEFEAT_DATA': str(root.resolve()),
        'MPLBACKEND': 'module://matplotlib_inline.backend_inline',
        # Importing PyG raises this one on torch 2.15.
        'PYTHONWARNINGS': 'ignore:`torch.jit.script` is deprecated',
    }
    with TemporaryDirectory() as folder:
        # Sockets in a folder need no free port.
        sockets = {'transport': 'ipc', 'ip': f'{folder}/.kernel'}
        client = NotebookClient(
            notebook,
            config=Config(KernelManager=sockets),
            extra_arguments=['-c', OFFLINE] if offline else [],
            resources={'metadata': {'path': folder}},
            record_timing=False,
            coalesce_streams=True,
        )
        client.execute(env=env)

    for cell in notebook.cells:
        for output in list(cell.get('outputs', [])):
            if output.get('name') == 'stderr':
                cell.outputs.remove(output)
                if not all(map(_is_loader_log, output.text.splitlines())):
                    raise RuntimeError(f'{path.name} warns:\n{output.text}')
    return notebook


def _is_loader_log(line: str) -> bool:
    """PyG reports these steps the first time that it loads a data set."""
    return line.startswith(('Downloading', 'Extracting', 'Processing', 'Done'))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('names', nargs='*', help='starts of file names, such as 03')
    add('--write', action='store_true', help='store the outputs')
    add('--offline', action='store_true', help='fail rather than download')
    args = parser.parse_args()

    paths = []
    for name in args.names or ['']:
        found = [p for p in NOTEBOOKS if p.name.startswith(Path(name).name)]
        paths += found or parser.error(f'no notebook starts with {name!r}')

    root = Path(os.environ.get('PYG_EDGEFEAT_DATA', 'data'))
    for path in paths:
        start = time.perf_counter()
        notebook = execute(path, root, args.offline)
        if args.write:
            nbformat.write(notebook, path)
        print(f'{path.name}: {time.perf_counter() - start:.0f} s')


if __name__ == '__main__':
    main()
