"""Reading DICOM: `frames` from the files' headers, the `stacks` that they form, and their `pixels`.

Failures are a `ValueError` with a clause, to which `read_image` adds the name of the file or folder.
"""
