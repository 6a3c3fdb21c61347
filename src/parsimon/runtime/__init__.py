"""What every layer needs: types, errors, compilation, threads and progress."""
