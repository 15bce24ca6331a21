"""What fills a request, and what each lever takes out of it."""
