"""What a run and a sweep keep on disk, and the migrations that read older formats."""
