"""One redacted zip for a bug report. capture/unpack.py opens it."""
