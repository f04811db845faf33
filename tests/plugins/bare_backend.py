"""The least that a backend can be: five HAL methods and no kernel."""

from tenplug.plugin import BackendInfo, DeviceInfo, Hal, hookimpl


class BareHal(Hal):
    def devices(self):
        return [DeviceInfo("Bare")]

    def allocate(self, stream, nbytes):
        return memoryview(bytearray(b"\xff" * nbytes)), 0

    def view(self, buffer, offset):
        return buffer[0], offset

    def upload(self, stream, source, buffer):
        memory, offset = buffer
        memory[offset : offset + len(source)] = source

    def download(self, stream, buffer, destination):
        memory, offset = buffer
        destination[:] = memory[offset : offset + len(destination)]


@hookimpl
def tenplug_backend():
    return BackendInfo("bare", "1.0")


@hookimpl
def tenplug_hal():
    return BareHal()
