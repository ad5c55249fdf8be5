"""GPU binaries: containers, code objects, arguments, ISA and IR."""
