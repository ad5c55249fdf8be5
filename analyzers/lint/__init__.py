"""Finds porting hazards in a binary, or in the launches of a capture, without running anything."""
