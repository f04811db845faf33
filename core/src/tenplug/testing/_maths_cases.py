from tenplug.testing._case import Case

CASES: list[Case] = []
