"""Pure stages, one to a file. `contract` says what a stage is; `registry` lists them."""
