"""The parts of `.ci/clients`."""
