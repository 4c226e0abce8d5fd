"""Clocks that a test moves by hand."""

from datetime import timedelta


class Clocks:
    """Stands in for the machine's date, uptime and boot."""

    def __init__(self):
        self.date, self.uptime, self.boots = 1.8e9, 100.0, 0

    def wait(self, **period):
        seconds = timedelta(**period).total_seconds()
        self.date += seconds
        self.uptime += seconds

    def set_date_by(self, **period):
        self.date += timedelta(**period).total_seconds()

    def reboot(self):
        self.boots, self.uptime = self.boots + 1, 20.0
