"""Print the log of an import in which one batch goes wrong."""

for batch in range(1, 201):
    if batch == 137:
        print(f"WARNING batch {batch} was skipped, because its file is empty")
    else:
        print(f"INFO imported batch {batch} with {40 + batch % 7} rows")
print("The import is finished.")
