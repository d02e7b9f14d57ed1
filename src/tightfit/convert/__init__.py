"""Fitted models in other libraries' forms: scikit-learn's estimators, and ONNX."""
