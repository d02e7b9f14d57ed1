"""Support vector machines: SVC, SVR, LinearSVC and LinearSVR."""
