"""Tells people: pod conditions, Events, metrics and notices."""
