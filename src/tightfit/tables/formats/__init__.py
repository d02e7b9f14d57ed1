"""File formats: delimited text, workbooks, Parquet and LIBSVM, each read as named columns."""
