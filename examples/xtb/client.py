"""Serves GFN2-xTB energies of a water cluster to boltzjump. Usage: client.py MOLECULES"""

import sys

from ase import Atoms
from ase.calculators.socketio import SocketClient
from tblite.ase import TBLite

atoms = Atoms("OH2" * int(sys.argv[1]))
atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
SocketClient(unixsocket="boltzjump").run(atoms)
