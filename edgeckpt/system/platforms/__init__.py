"""What differs between operating systems. `interface.py` says what each must provide."""

import sys

from edgeckpt.system.platforms.interface import Platform

if sys.platform == "win32":
    from edgeckpt.system.platforms.windows import Windows as _Host
elif sys.platform == "darwin":
    from edgeckpt.system.platforms.macos import MacOS as _Host
elif sys.platform == "linux":
    from edgeckpt.system.platforms.linux import Linux as _Host
else:
    from edgeckpt.system.platforms.posix import Posix as _Host

host: Platform = _Host()
