"""The method of Viola and Jones: stages of boosted decision trees over Haar features, which OpenCV can run."""
