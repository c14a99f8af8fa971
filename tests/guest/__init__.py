"""A real Linux kernel on an emulated four-node machine.

`boot` starts QEMU once per pytest run. The scenarios in `inside/` run in the guest and only record;
the tests here judge the records. To add a scenario, write a function and list it in `inside/__main__.py`.
"""
