from workbench.cli.commands import app

app(prog_name="workbench")
