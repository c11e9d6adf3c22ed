from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("jobs", "0006_move_files")]
    operations = [migrations.DeleteModel("Outputs"), migrations.DeleteModel("Upload")]
