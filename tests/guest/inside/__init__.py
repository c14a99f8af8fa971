"""What runs inside the guest."""

import os

from tests.guest.machine import HOST

if os.uname().nodename != HOST:
    raise SystemExit("this takes CPUs offline and removes devices, so it runs only in the test guest")
