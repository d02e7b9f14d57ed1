"""The lasso and the elastic net, for one penalty or a path of them."""
