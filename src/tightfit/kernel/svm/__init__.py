"""Support vector machines: SVC, SVR and LinearSVC."""
