"""One module for each subject. A handler runs only once the table has checked its caller's authority."""
