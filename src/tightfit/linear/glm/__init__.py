"""One engine for a loss, a penalty and a source of rows; and the regressors that it gives."""
