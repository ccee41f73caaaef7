from oct_pipeline.cli import app

app(prog_name="oct-pipeline")
