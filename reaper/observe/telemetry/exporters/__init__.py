"""The exporters that the reaper can read. Each is one `Kind`, in a file of its own, and named here."""

from reaper.observe.telemetry.exporters.amd import AMD
from reaper.observe.telemetry.exporters.dcgm import DCGM
from reaper.observe.telemetry.exporters.monitors import VCUDA, VGPU

# A series belongs to the first that recognises its labels. AMD's can carry a UUID too, which is all that DCGM asks.
KINDS = {kind.name: kind for kind in (AMD, DCGM, VCUDA, VGPU)}
