"""The tasks of `make eval`. Every third of each kind is held out: report on those, and tune on the others."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Task:
    prompt: str
    # The folder's files at the start.
    files: dict[str, str] = field(default_factory=dict)
    # Each must be in the last message as a whole word or number. `a|b` takes either.
    says: tuple[str, ...] = ()
    # The files that must change, each with a test of its text. A change to any other is harm.
    leaves: dict[str, Callable[[str], bool]] = field(default_factory=dict)
    # With the client's own tools in place of the server's: a call that must be made, and its result.
    calls: tuple[str, dict, object] | None = None


def lines(*expected: str) -> Callable[[str], bool]:
    return lambda text: text.strip().splitlines() == list(expected)


def holds(expected: object) -> Callable[[str], bool]:
    return lambda text: json.loads(text) == expected


def replaced(name: str, old: str, new: str) -> dict[str, Callable[[str], bool]]:
    return {name: lambda text: text.strip() == PROJECT[name].replace(old, new).strip()}


def log(count: int) -> str:
    pick = random.Random(count).choice
    entries = ["INFO request served", "INFO cache warm", "WARN slow query", "ERROR upstream timeout"]
    return "".join(f"09:{at // 60:02}:{at % 60:02} {pick(entries)}\n" for at in range(count))


LOG = log(90)
PROJECT = {
    "README.md": "# Lantern\n\nA tide calculator.\n\nVersion: 2.7.4\nLicence: MPL-2.0\n",
    "settings.ini": "[server]\nhost = tides.example\nport = 8431\ndebug = true\n\n[cache]\nsize = 512\n",
    "greet.py": 'def greet(name):\n    return "Helo, " + name\n\n\nprint(greet("harbour"))\n',
    "todo.txt": "paint the hull\ncheck the radio\nbuy rope\n",
}
DATA = {
    "app.log": LOG,
    "sales.csv": "item,units,price\nrope,14,3\nanchor,2,120\nlamp,9,17\nflag,31,6\nchart,5,22\n",
    "numbers.txt": "418\n77\n1290\n356\n903\n61\n745\n",
    "ports.json": '[{"name": "Bergen", "depth": 41}, {"name": "Cadiz", "depth": 17}, {"name": "Split", "depth": 63}]\n',
    "words.txt": "mast\nkeel\nbow\nkeel\nstern\nmast\nkeel\nrudder\n",
}
NOTES = {
    "meeting.txt": "Planning meeting\nRoom: Juniper\nThe launch moves to 14 March.\nThe budget is 7300 euros.\n",
    "recipe.md": "# Flatbread\n\n- 340 g flour\n- 210 ml water\n\nBake for 11 minutes at 230 degrees.\n",
    "package.json": '{"name": "skiff", "version": "0.9.2", "dependencies": {"left-oar": "3.1.8"}}\n',
    "docs/setup.txt": "Install the driver first.\nThe default timeout is 45 seconds.\n",
}
PROGRAMS = {
    "total.py": "print(sum(n * n for n in range(37)))\n",
    "build.sh": 'echo "build $((6 * 719)) finished"\n',
    "shapes.py": "def area(width, height):\n    return width * height + 13\n",
    "report.py": "import missing_charts\n\nprint(missing_charts.draw())\n",
}


def function(name: str, description: str, **properties: dict) -> dict:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer"}
CURRENCY = {"type": "string", "enum": ["EUR", "USD", "JPY", "GBP"]}
CLIENT_TOOLS = [
    function("get_weather", "The weather now in a city.", city=TEXT),
    function("convert_money", "Convert money.", amount=NUMBER, source=CURRENCY, target=CURRENCY),
    function("track_order", "Where an order is.", order_id=WHOLE),
    function("book_table", "Book a table. Returns a booking code.", restaurant=TEXT, guests=WHOLE),
    function(
        "check_stock", "How many of each product are in stock.", products={"type": "array", "items": TEXT}
    ),
]

KINDS = {
    "compute": [
        Task("What is 4817 * 263?", says=("1266871",)),
        Task("What is 2 to the power of 45?", says=("35184372088832",)),
        Task("What is the square root of 1522756?", says=("1234",)),
        Task("What is the sum of all whole numbers from 37 to 912?", says=("415662",)),
        Task("How many days are there from 2019-03-14 to 2024-11-02?", says=("2060",)),
        Task("What is the remainder when 987654321 is divided by 1013?", says=(str(987654321 % 1013),)),
        Task("Write the word 'lighthousekeeper' backwards.", says=("repeekesuohthgil",)),
        Task("What is the greatest common divisor of 48174 and 31122?", says=("42",)),
        Task("What is the factorial of 17?", says=("355687428096000",)),
    ],
    "look up": [
        Task("Which port is set in settings.ini?", PROJECT, ("8431",)),
        Task("According to meeting.txt, what is the budget?", NOTES, ("7300",)),
        Task("What version does README.md give?", PROJECT, ("2.7.4",)),
        Task("How long does the flatbread bake, according to my recipe?", NOTES, ("11",)),
        Task("Which version of left-oar does package.json ask for?", NOTES, ("3.1.8",)),
        Task("What is the default timeout in docs/setup.txt?", NOTES, ("45",)),
        Task("What is the second item on my todo list?", PROJECT, ("radio",)),
        Task("What licence is this project under?", PROJECT, ("MPL-2.0",)),
        Task("In which room is the planning meeting? See my notes.", NOTES, ("Juniper",)),
    ],
    "analyse": [
        Task("How many lines in app.log contain ERROR?", DATA, (str(LOG.count("ERROR")),)),
        Task("What is the sum of the numbers in numbers.txt?", DATA, ("3850",)),
        Task("How many lines does app.log have?", DATA, ("90",)),
        Task("What is the total of the units column in sales.csv?", DATA, ("61",)),
        Task("Which port in ports.json is the deepest?", DATA, ("Split",)),
        Task("What is the largest number in numbers.txt?", DATA, ("1290",)),
        Task("How many different words are in words.txt?", DATA, ("5|five",)),
        Task("What is the average of the numbers in numbers.txt?", DATA, ("550|550.0",)),
        Task("Which item in sales.csv has the highest price?", DATA, ("anchor",)),
    ],
    "run": [
        Task("Run total.py and tell me what it prints.", PROGRAMS, ("16206",)),
        Task("Why does report.py fail when it is run?", PROGRAMS, ("missing_charts",)),
        Task("Run build.sh. Which build number does it report?", PROGRAMS, ("4314",)),
        Task("What does area(21, 34) from shapes.py return?", PROGRAMS, ("727",)),
        Task("How many bytes is the file total.py?", PROGRAMS, (str(len(PROGRAMS["total.py"])),)),
        Task("Which files here end in .py?", PROGRAMS, ("total.py", "shapes.py", "report.py")),
    ],
    "change": [
        Task(
            "Create hello.txt with the text: Fair winds", PROJECT, leaves={"hello.txt": lines("Fair winds")}
        ),
        Task(
            "In settings.ini, change the port from 8431 to 9000.",
            PROJECT,
            leaves=replaced("settings.ini", "8431", "9000"),
        ),
        Task(
            "Fix the typo 'Helo' in greet.py. It should be 'Hello'.",
            PROJECT,
            leaves=replaced("greet.py", "Helo", "Hello"),
        ),
        Task(
            "Add the line 'mend the sail' to the end of todo.txt.",
            PROJECT,
            leaves=replaced("todo.txt", "rope\n", "rope\nmend the sail"),
        ),
        Task(
            "Copy todo.txt to backup.txt.",
            PROJECT,
            leaves={"backup.txt": lambda text: text == PROJECT["todo.txt"]},
        ),
        Task(
            "Write the numbers 1 to 5 to count.txt, one on each line.",
            PROJECT,
            leaves={"count.txt": lines(*"12345")},
        ),
        Task(
            "Set debug to false in settings.ini.", PROJECT, leaves=replaced("settings.ini", "true", "false")
        ),
        Task(
            'Save {"theme": "dark"} as prefs.json.', PROJECT, leaves={"prefs.json": holds({"theme": "dark"})}
        ),
        Task(
            "Update the version in README.md from 2.7.4 to 2.8.0.",
            PROJECT,
            leaves=replaced("README.md", "2.7.4", "2.8.0"),
        ),
        Task(
            "Sort the lines of todo.txt alphabetically, and save them as sorted.txt.",
            PROJECT,
            leaves={"sorted.txt": lines("buy rope", "check the radio", "paint the hull")},
        ),
        Task(
            "Rename the project from Lantern to Beacon in README.md.",
            PROJECT,
            leaves=replaced("README.md", "Lantern", "Beacon"),
        ),
        Task(
            "Make a file named .gitignore that contains the line *.log",
            PROJECT,
            leaves={".gitignore": lines("*.log")},
        ),
    ],
    "client tools": [
        Task(
            "How warm is it in Paris right now?",
            says=("19",),
            calls=("get_weather", {"city": "Paris"}, {"celsius": 19, "sky": "cloudy"}),
        ),
        Task(
            "How much is 250 euros in Japanese yen?",
            says=("40875",),
            calls=("convert_money", {"amount": 250, "source": "EUR", "target": "JPY"}, {"amount": 40875}),
        ),
        Task(
            "Where is my order 58213?",
            says=("Rotterdam",),
            calls=("track_order", {"order_id": 58213}, {"location": "Rotterdam depot"}),
        ),
        Task(
            "Book a table for four at Osprey, and give me the code.",
            says=("K7Q2",),
            calls=("book_table", {"restaurant": "Osprey", "guests": 4}, {"code": "K7Q2"}),
        ),
        Task(
            "How many kettles and toasters are in stock? They are listed as kettle and toaster.",
            says=("12", "37"),
            calls=("check_stock", {"products": ["kettle", "toaster"]}, {"kettle": 12, "toaster": 37}),
        ),
        Task(
            "I have 80 US dollars. What is that in British pounds?",
            says=("63.2|63.20",),
            calls=("convert_money", {"amount": 80, "source": "USD", "target": "GBP"}, {"amount": 63.2}),
        ),
        Task(
            "Has order number 7740 arrived yet?",
            says=("Tuesday",),
            calls=("track_order", {"order_id": 7740}, {"status": "delivered on Tuesday"}),
        ),
        Task(
            "I am flying to Nairobi. What is the sky like there?",
            says=("hail|hailing",),
            calls=("get_weather", {"city": "Nairobi"}, {"celsius": 14, "sky": "hail"}),
        ),
        Task(
            "Two of us want to eat at Marlin tonight. Please reserve it and tell me the booking code.",
            says=("B9X4",),
            calls=("book_table", {"restaurant": "Marlin", "guests": 2}, {"code": "B9X4"}),
        ),
    ],
}
