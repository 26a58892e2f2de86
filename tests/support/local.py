"""A whole conductor, worker and sandbox in the test's own process: quicker than the command."""

import textwrap


class Local:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"

    def connect(self):
        import frlm

        return frlm.connect(home=self.home)

    def program(self, source):
        path = self.folder / "program.py"
        path.write_text(textwrap.dedent(source))
        return path

    async def run(self, source, *paths, **options):
        async with self.connect() as client:
            return await client.run(self.program(source), *paths, **options)

    async def ask(self, question, *paths, **options):
        async with self.connect() as client:
            return await client.ask(question, *paths, **options)

    async def replay(self, run):
        async with self.connect() as client:
            return await client.replay(run)
