from gpudiag.cli import main

main(prog_name="gpudiag")
