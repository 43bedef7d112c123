from kernloom._cli import main

main(prog_name="kernloom")
