from bailiffctl.main import run

run()
